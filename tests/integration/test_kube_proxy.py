"""Which hosts NO_PROXY exempts, by the rules of Go's httpproxy package. test_kubeconfig.py compares with kubectl."""

import pytest
from yarl import URL

from rayledger_runtime.kube.proxies import proxy_for


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("", "localhost 127.0.0.2 [::1]", "a.test 10.0.0.1"),
        ("a.test", "a.test A.TEST:6443 api.a.test", "ba.test a.test.b.test"),
        (".a.test", "api.a.test", "a.test"),
        ("*.a.test", "api.a.test", "a.test ba.test"),
        ("a.test:6443", "a.test:6443 api.a.test:6443", "a.test"),
        ("a.test:443", "a.test", "a.test:6443"),
        (" b.test , A.test,", "a.test b.test", "c.test"),
        ("10.1.2.3/16,fd00::/8", "10.1.9.9:6443 [fd00::1]", "10.2.0.1 [fe00::1] a.test"),
        ("10.0.0.1,fd00::1,[fd00::2]:6443", "10.0.0.1 [fd00:0::1] [fd00::2]:6443", "110.0.0.1 [fd00::2]"),
        ("0.1,:443,x/y", "localhost", "10.0.0.1 a.test"),
    ],
)
def test_no_proxy(monkeypatch, exempt, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, exempt)
    for hosts, expected in ((direct, None), (proxied, "http://proxy.test:3128")):
        for host in hosts.split():
            assert proxy_for(URL(f"https://{host}")) == expected, host

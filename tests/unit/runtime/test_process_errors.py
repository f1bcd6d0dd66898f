import subprocess
import sys

SCRIPT = """
import asyncio, socket
from rayledger_runtime import process

async def main():
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    transport, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
    transport.abort()
    await asyncio.sleep(0.01)
    try:
        transport.write(b"late")
    except RuntimeError as closed:
        for error in (closed, RuntimeError("a bad record")):
            loop.call_exception_handler({"message": "Fatal error on SSL protocol", "exception": error})
    loop.call_exception_handler({"message": "something else"})

process.run(main())
"""


def test_only_a_tls_error_on_a_connection_that_is_already_closed_goes_unsaid():
    said = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stderr
    assert "closed" not in said
    assert "a bad record" in said
    assert "something else" in said

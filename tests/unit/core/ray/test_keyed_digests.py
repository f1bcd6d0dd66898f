import json
import random

import pytest

from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.ray import labels
from rayledger_core.ray.keyed_digests import KEYED, comparable, keyed
from rayledger_core.state.rollout import BuiltFrom


@pytest.mark.parametrize("seed", range(20))
def test_every_digest_is_keyed_and_no_name_that_looks_like_one(seed):
    chance = random.Random(seed)
    base, soft, config, template, *rest = (chance.randbytes(8).hex() for _ in range(4 + 2 * chance.randint(1, 4)))
    names, digests = rest[::2], rest[1::2]
    built_from = BuiltFrom(
        base=base,
        soft=soft,
        groups=tuple(zip(names, digests, strict=True)),
        replicas=dict.fromkeys(names, 1),
        annotations={},
    )
    sent = {"config_id": config, "apps": names, "incarnation": names[0], "attempt": 1, "at": "2026-01-01T00:00:00Z"}
    annotations = {labels.BUILT_FROM: built_from.model_dump_json(), labels.TEMPLATE: template}
    body = {"metadata": {"annotations": annotations | ServeRecord(accepted=sent).annotation()}}

    hidden, prints, _ = keyed(b"one", body, {"base": base}, None)
    text = json.dumps(hidden)
    assert not any(digest in text for digest in (base, soft, config, template, *digests))
    assert len(KEYED.findall(text)) == 4 + len(digests)
    recorded = BuiltFrom.model_validate_json(hidden["metadata"]["annotations"][labels.BUILT_FROM])
    assert (recorded.base, [name for name, _ in recorded.groups]) == (prints["base"], names)
    assert keyed(b"one", hidden, prints, None) == (hidden, prints, None)
    assert comparable(recorded.base, recorded.soft)
    assert not comparable(recorded.base, keyed(b"two", body, {"base": base}, None)[1]["base"])
    assert not comparable(recorded.base, base)

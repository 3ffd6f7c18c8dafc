"""Carries the coordinator's requests over Flower's grid."""

import time

from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

_POLL_SECONDS = 0.25
#: How long a site that is not connected is waited for: at the start, when all are starting, and later.
_FIRST_GRACE_SECONDS = 120
_GRACE_SECONDS = 5


def as_record(payload: bytes) -> RecordDict:
    """Flower moves an array's bytes faster than those of its other records."""
    array = Array(dtype="uint8", shape=(len(payload),), stype="fedken", data=payload)
    return RecordDict({"fedken": ArrayRecord({"bytes": array})})


def from_record(record: RecordDict) -> bytes:
    """Anything else than `as_record` makes is an empty message, which is refused as damaged."""
    arrays = record.array_records.get("fedken")
    return bytes(arrays["bytes"].data) if arrays is not None and "bytes" in arrays else b""


class FlowerTransport:
    """`nodes` holds the node id of each site."""

    def __init__(self, grid: Grid, nodes: dict[str, int]) -> None:
        self._grid, self._nodes, self._grace = grid, nodes, _FIRST_GRACE_SECONDS

    def exchange(self, requests: list[tuple[str, bytes]], timeout: float) -> list[bytes | str]:
        """For each request, the reply, or a text that says why there is none."""
        start, grace, self._grace = time.monotonic(), min(self._grace, timeout), _GRACE_SECONDS
        unsent, results = dict(enumerate(requests)), dict[int, bytes | str]()
        # By message id, since the sender that Flower gives to an error is not the site.
        pending: dict[str, tuple[int, float]] = {}
        while unsent or pending:
            connected = set(self._grid.get_node_ids()) if unsent else set()
            for index, (site, request) in list(unsent.items()):
                if self._nodes.get(site) in connected:
                    message = Message(as_record(request), self._nodes[site], "train", ttl=timeout)
                    pending |= {
                        sent: (index, time.monotonic() + timeout)
                        for sent in self._grid.push_messages([message])
                        if sent
                    }
                elif time.monotonic() - start < grace or (pending and time.monotonic() - start < timeout):
                    continue
                del unsent[index]
                results[index] = "it is not connected"
            time.sleep(_POLL_SECONDS)
            for reply in self._grid.pull_messages(list(pending)) if pending else []:
                if (sent := pending.pop(reply.metadata.reply_to_message_id, None)) is not None:
                    results[sent[0]] = (
                        (reply.error.reason or "it failed")[:300] if reply.has_error() else from_record(reply.content)
                    )
            for message_id, (index, deadline) in list(pending.items()):
                if time.monotonic() > deadline:
                    del pending[message_id]
                    results[index] = f"it did not answer within {timeout:g} s"
        return [results[index] for index in range(len(requests))]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlut.contract import protocol, runs
from petlut.contract.layout import Circuit, Layout
from petlut.contract.protocol import (
    Description,
    Feature,
    Holding,
    Info,
    Opcode,
    Reply,
    ReplyDecoder,
    ReplyStatus,
    Request,
)
from petlut.support.errors import InputError, LinkError

awkward = st.lists(st.sampled_from([0xC0, 0xDB, 0xDC, 0xDD, 0]) | st.integers(0, 255)).map(bytes)
replies = st.builds(Reply, st.integers(0, 65535), st.sampled_from(ReplyStatus), awkward)
word_runs = st.lists(st.tuples(st.sampled_from([0, 1, 255, 256, 65535]), st.integers(1, 300)), min_size=1)


@given(st.lists(st.tuples(awkward, replies), max_size=4), st.integers(1, 50))
def test_replies_are_found_among_noise_however_they_arrive(traffic, size):
    line, decoder = b"".join(noise + reply.encode() for noise, reply in traffic), ReplyDecoder()
    found = [reply for at in range(0, len(line), size) for reply in decoder.feed(line[at : at + size])]
    assert found == [reply for _, reply in traffic]


def test_no_flipped_bit_passes():
    frame = Reply(0xC0DB, ReplyStatus.OK, b"\xc0\xdb\xdc\xdd").encode()
    for bit in range(8, 8 * len(frame)):
        assert (
            ReplyDecoder().feed((int.from_bytes(frame, "little") ^ 1 << bit).to_bytes(len(frame), "little"))
            == []
        )


def test_an_echoed_request_is_no_reply():
    assert ReplyDecoder().feed(b"".join(Request(opcode).encode(1) for opcode in Opcode)) == []


def test_a_request_byte_for_byte():
    frame = Request(Opcode.READ, 2, 0x010203C0, 0x0405).encode(0x00DB)
    assert frame[:13].hex(" ") == "c0 db dd 00 14 02 db dc 03 02 01 05 04"


def test_info_is_read_whole_or_refused():
    description = Description("name", 12, 8, 512, 2, Feature.FLASH, 8192, 0)
    payload = description.encode() + bytes([3, 0, 0, 0, 9, 0, 0, 0]) + bytes(8) + bytes(range(16))
    assert Info.decode(payload) == Info(
        description, ((Holding.STORED, 9), (Holding.NOTHING, 0)), bytes(range(16)).hex()
    )
    with pytest.raises(LinkError, match="protocol 2"):
        Info.decode(b"\2" + payload[1:])
    for length in range(len(payload)):
        with pytest.raises(LinkError):
            Info.decode(payload[:length])


@pytest.mark.parametrize("adc_bits", [4, 9, 12, 16])
def test_events_are_packed_from_the_lowest_bit(adc_bits):
    layout = Layout(adc_bits, 8, 9)
    events = np.random.default_rng(adc_bits).integers(1 << adc_bits, size=(50, 4))
    numbers = [sum(code << k * adc_bits for k, code in enumerate(event)) for event in events.tolist()]
    payload = protocol.pack_events(events, layout)
    assert payload == b"".join(number.to_bytes(layout.event_bytes, "little") for number in numbers)
    assert np.array_equal(protocol.unpack_events(payload, layout), events)


@given(word_runs, st.integers(3, 40))
def test_runs_decode_whole_and_in_pieces(pattern, limit):
    words = np.repeat(*np.transpose(pattern))
    assert np.array_equal(runs.decode(runs.encode(words), len(words)), words)
    addresses, codes = zip(*runs.pieces(words, limit), strict=True)
    assert max(map(len, codes)) <= limit
    assert list(codes) == [runs.encode(part) for part in np.split(words, addresses[1:])]


def test_runs_byte_for_byte():
    code = runs.encode([7] * 130 + [0x1234])
    assert code.hex(" ") == "7f 07 01 07 80 34 12"
    for length in range(len(code)):
        with pytest.raises(InputError, match="ends after"):
            runs.decode(code[:length], 131)


def test_a_description_carries_its_grid_and_sensors():
    circuit = Circuit("centroid", ((8, 8), (248, 8), (128, 248), (9, 77)))
    description = protocol.Description("x", 11, 9, 12, 1, protocol.Feature(0), 256, 0, (3, 4), circuit)
    assert protocol.Info.decode(description.encode() + bytes(8 + 16)).description == description


def test_events_of_many_channels_are_packed_from_the_lowest_bit():
    layout = Layout(
        11, 8, 6, circuit=Circuit("centroid", tuple((8 + 30 * k, 248 - 30 * k) for k in range(9)))
    )
    events = np.random.default_rng(0).integers(2048, size=(20, 9))
    packed = b"".join(
        sum(q << 11 * k for k, q in enumerate(row)).to_bytes(13, "little") for row in events.tolist()
    )
    assert protocol.pack_events(events, layout) == packed
    assert np.array_equal(protocol.unpack_events(packed, layout), events)

"""Java object streams are read as plain data, within bounds. A real JVM wrote the recorded ones."""

import shutil
import struct
import subprocess
from pathlib import Path
from random import Random

import pytest

from ndserve import ModelError
from ndserve.formats.dl4j.java_containers import JavaObject
from ndserve.formats.dl4j.java_streams import read_java
from tests.support.zips import java, parse_streams, utf

STREAMS, NAMES = parse_streams(), ["b", "a", "c"]
START = b"\xac\xed\0\5"
ARRAY = b"ur" + utf("[Ljava.lang.Object;") + bytes(8) + b"\2\0\0xp"


def select(family):
    return [name for name in STREAMS if name.startswith(f"{family}.")]


def refer(handle):
    return b"q" + struct.pack(">i", 0x7E0000 + handle)


@pytest.mark.parametrize("name", select("list"))
def test_a_list_keeps_its_order(name):
    assert read_java(STREAMS[name]) == NAMES


@pytest.mark.parametrize("name", select("map"))
def test_a_map_keeps_its_pairs(name):
    assert read_java(STREAMS[name]) == dict(enumerate(NAMES))


@pytest.mark.parametrize("name", select("set"))
def test_a_set_is_no_list(name):
    assert isinstance(read_java(STREAMS[name]), JavaObject)


def test_back_references_and_javas_utf8():
    assert read_java(STREAMS["repeats"]) == [NAMES, "a", NAMES, None, 7, 0.25, True]
    assert read_java(STREAMS["single"]) == ["b"]
    assert read_java(STREAMS["cycle"]) == [JavaObject("java.util.ArrayList")]
    assert read_java(STREAMS["text"]) == "\0 é 中 😀 \ufffd"


def test_an_object_of_the_owners_class_gives_its_fields():
    own = "JavaStreams$Own"
    found = read_java(STREAMS["own"])
    fields = dict(found.fields)
    assert fields.pop("proxy").fields == {"h": JavaObject("JavaStreams$Handler")}
    assert (found.name, fields) == (
        own,
        {"seed": -2, "labels": NAMES, "on": True, "tiny": -1, "letter": "x", "small": -3}
        | {"half": 0.5, "rows": [[1.5], []], "raw": b"\1\2", "self": JavaObject(own), "none": None}
        | {
            "type": JavaObject("java.lang.Class"),
            "day": JavaObject("java.time.Ser"),
            "last": "end",
        },
    )


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_random_strings_come_back_from_a_jvm():
    random, source = Random(17), Path(__file__).with_name("JavaStreams.java")
    ranges = [(0, 2), (0, 0x80), (0x80, 0x800), (0x800, 0xD800), (0x10000, 0x110000)]
    pool = [
        "".join(chr(random.randrange(*random.choice(ranges))) for _ in range(random.randrange(9)))
        for _ in range(100)
    ]
    # The last has over 65,535 bytes, and so another tag.
    texts = [*random.choices(pool, k=300), "中" * 22_000]
    command = ["java", "-Xmx256m", source, *(text.encode("utf-16-be").hex() for text in texts)]
    printed = subprocess.run(command, capture_output=True, check=True, text=True, timeout=300)
    assert read_java(parse_streams(printed.stdout)["texts"]) == texts


def test_every_stream_that_is_cut_short_is_refused():
    for name in "own", "list.unmodifiable", "map.HashMap", "text":
        for size in range(len(STREAMS[name])):
            with pytest.raises(ModelError, match=r"ends early|not a Java"):
                read_java(STREAMS[name][:size])


def test_changed_bytes_give_a_value_or_a_refusal():
    random, refused = Random(5), 0
    for data in map(bytearray, random.choices(list(STREAMS.values()), k=2000)):
        data[random.randrange(4, len(data))] = random.choice([0, 255, *range(0x70, 0x7F)])
        try:
            read_java(bytes(data))
        except ModelError:
            refused += 1
    assert 0 < refused < 2000


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (refer(0), "leads nowhere"),
        (b"t\0\1\xff", "UTF-8"),
        (b"|" + b"\x7f" * 8, "ends early"),
        (ARRAY + b"\x7f\xff\xff\xffp", "ends early"),
        (ARRAY + (b"\0\0\0\1u" + refer(0)) * 100, "nests over"),
        (b"sr" + utf("Old") + bytes(8) + b"\4\0\0xp", "only that class can read"),
        (b"sp", "no class"),
        (b"{", "starts no object"),
    ],
)
def test_damage_is_named(body, problem):
    with pytest.raises(ModelError, match=problem):
        read_java(START + body)


def test_a_class_cannot_be_its_own_parent():
    data = START + b"sr" + utf("Own") + bytes(8) + b"\2\0\0x" + refer(0)
    assert read_java(data) == JavaObject("Own")


def test_back_references_cannot_multiply_the_items():
    # Each array holds the one before it twice, so the last stands for 2 ** 60 values.
    doubled = (b"u" + refer(0) + b"\0\0\0\2" + refer(handle) * 2 for handle in range(2, 62))
    with pytest.raises(ModelError, match="over 1000000 items"):
        read_java(START + ARRAY + b"\0\0\0\x3dt\0\0" + b"".join(doubled))
    long = ARRAY + b"\0\0\1\0t" + utf("x" * 64_000) + refer(2) * 255
    with pytest.raises(ModelError, match="over 100000 items"):
        read_java(START + long, 100_000)
    with pytest.raises(ModelError, match="over 50 items"):
        read_java(java(["x"] * 50), 50)

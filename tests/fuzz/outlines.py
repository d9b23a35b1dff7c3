"""The outline of an ONNX file, against protobuf's reading of the whole."""

from tests.fuzz.mutations import mutate_bytes
from tests.support.outlines import check_outline, make_files


def seeds(scratch):
    return make_files()


def mutate(data, random, scratch):
    return mutate_bytes(data, random)


def run(data, scratch):
    check_outline(data)

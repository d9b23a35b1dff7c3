"""Says how ndserve makes a graph's inputs of pictures, texts and rows, for a caller who must."""

from collections.abc import Iterator, Sequence

from ndserve.core.card import Card, ImageSpec
from ndserve.core.errors import listed, quoted
from ndserve.core.settings import Settings, TextSettings
from ndserve.core.text import CACHE_PREFIX, POSITIONS, TextSpec
from ndserve.core.words import NO_WORD, WordSpec

_MOST_COLUMNS = 200
_PREPROCESSORS = {
    "common": "apply DL4J's CommonPreprocessor to each word, ",
    "lowercase": "lower the case, ",
    "none": "",
}


def describe_preparation(card: Card, settings: Settings) -> Iterator[str]:
    if card.image:
        yield _describe_pictures(card.image)
    elif len(card.main_spec.shape) == 4 and not (card.text or settings.text.vectors):
        yield "Prepare any pictures as in training; the model's files do not say how that was."
    if card.text and card.text.words:
        yield _describe_words(card.text.words, card.text.max_tokens, settings.text)
    elif settings.text.vectors:
        yield f"Look each word up in {quoted(settings.text.vectors)}, as in training."
    elif card.text:
        yield from _describe_tokens(card.text, [spec.name for spec in card.signature.inputs])
    yield from _describe_rows(card)


def _describe_pictures(image: ImageSpec) -> str:
    size = f"{image.width} wide and {image.height} high"
    height, width = image.resize_to or (image.height, image.width)
    longest = f" and a longer of at most {image.longest_side}" if image.longest_side else ""
    place = "at the top left" if image.position == "top-left" else "in the centre"
    resizing = {
        "stretch": f"stretch it to {size}",
        "letterbox": f"scale it to fit {width} x {height}, and put it {place} of a picture "
        f"{size} in the colour {list(image.padding)}",
        "crop": f"scale it to cover {width} x {height}, and crop the centre to {size}",
        "shorter": f"scale it to a shorter side of {min(height, width)}{longest}",
        "dl4j-crop": f"crop the centre as DL4J's loader does, and stretch it to {size}",
    }[image.resize]
    if first := image.first_resize:
        resizing = f"stretch it to {first[1]} wide and {first[0]} high, then {resizing}"
    if image.background:
        resizing = f"lay any transparency on {list(image.background)}, {resizing}"
    pixels = "pixel values of 0 to 255"
    if set(image.scale) != {1} or any(image.offset):
        pixels = f"each of the {pixels} times {_format_numbers(image.scale)}"
        pixels += f", plus {_format_numbers(image.offset)}" if any(image.offset) else ""
    mask = f" Fill {quoted(image.mask)} with ones." if image.mask else ""
    return (
        f"Prepare each picture: {resizing}, with the filter {image.filter!r}. "
        f"Send its channels as {image.channels}, and {pixels}.{mask}"
    )


def _format_numbers(values: Sequence[float]) -> str:
    shown = [f"{value:.8g}" for value in values]
    return shown[0] if len(set(shown)) == 1 else f"[{', '.join(shown)}]"


def _describe_words(words: WordSpec, most: int, text: TextSettings) -> str:
    unknown = {None: "Drop unknown words", NO_WORD: "Give unknown words zeros"}.get(
        words.unknown_row, "Give unknown words the vector of 'UNK'"
    )
    unit = " Scale each vector to length 1." if text.unit_vectors else ""
    length = words.fixed_length
    ending = "Send the mean of the vectors." if words.layout == "mean" else ""
    return (
        f"Split each text at space, tab, CR, LF and FF, {_PREPROCESSORS[words.preprocessor]}"
        f"and look each word up in {quoted(text.vectors)}, which the export does not hold."
        f"{unit} {unknown}, and keep the first {most:,}. "
    ) + (ending or f"Pad with zeros at the end{f', to {length} words' if length else ''}.")


def _describe_tokens(text: TextSpec, inputs: Sequence[str]) -> Iterator[str]:
    prompt = text.prompts.get(text.default_prompt or "")
    steps = [
        *([f"put {quoted(prompt, 300)} before it"] if prompt else []),
        *(["lower its case"] if text.lowercase else []),
        "tokenize it with the model's tokenizer.json",
        f"cut it to {text.max_tokens} tokens{' on the left' * (text.truncation_side == 'left')}",
    ]
    yield f"Prepare each text: {', '.join(steps)}, and pad at the end with the id {text.pad_id}."
    if POSITIONS in inputs:
        yield f"Count {POSITIONS} from {text.pad_id + 1 if text.offsets_positions else 0}."
    if any(name.startswith(CACHE_PREFIX) for name in inputs):
        yield f"Send each of {CACHE_PREFIX} with no tokens in it."


def _describe_rows(card: Card) -> Iterator[str]:
    process = card.table and card.table.process
    if name := card.process.name if card.process else card.transform:
        yield f"Run the DataVec process {quoted(name)} on raw rows, since it is not in the graph."
    if columns := process.features if process else card.column_names:
        yield f"Send the columns in this order: {listed(columns, _MOST_COLUMNS)}."

"""Decides whether a graph takes text, and how its outputs become vectors."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import count

from ndserve.core.card import FREE, Signature, TensorSpec
from ndserve.core.errors import ModelError, listed, quoted, unknown
from ndserve.core.settings import Settings, TextSettings
from ndserve.core.text import CACHE_PREFIX, IDS, MASK, POSITIONS, TYPES, EmbeddingSpec, TextSpec
from ndserve.formats.library_settings import LibrarySettings, TextFacts

# Optimum's export of a sentence-transformers model has run all of its modules for this output.
_FINISHED = "sentence_embedding"
_TOKEN_VECTORS = ("last_hidden_state", "token_embeddings")
# sentence-transformers knows these names for every model.
_EMPTY_PROMPTS = {"query": "", "document": ""}
_DECODERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_TOKEN_HEADS = ("ForTokenClassification", "ForQuestionAnswering")


def takes_tokens(signature: Signature) -> bool:
    return any(spec.name == IDS and len(spec.shape) == 2 for spec in signature.required_inputs)


def make_text_spec(
    settings: Settings, own: TextSettings, signature: Signature, library: LibrarySettings
) -> tuple[TextSpec | None, dict[str, str]]:
    """Give the spec, and why "texts" or a task is refused. `own` are the owner's keys alone."""
    text, facts = settings.text, library.text_facts
    # Word vectors are read once the network is known.
    if "texts" in library.refusals or text.vectors is not None:
        return None, {}
    if problem := next(_list_problems(settings, signature, facts), None):
        if own != TextSettings() and not (facts and takes_tokens(signature)):
            raise ModelError(f"model.toml has a [text] section, but {problem}")
        return None, {"texts": f"texts are refused, since {problem}"} if takes_tokens(
            signature
        ) else {}
    assert facts
    most = min(filter(None, [text.max_tokens, _get_fixed_length(signature)]))
    if facts.most_tokens and most > facts.most_tokens:
        raise ModelError(
            f"model.toml: text.max_tokens is {most}, but the network has positions for only "
            f"{facts.most_tokens}"
        )
    prompts = _EMPTY_PROMPTS | text.prompts
    if text.default_prompt and text.default_prompt not in prompts:
        raise ModelError(f"text.default_prompt: {unknown('prompt', text.default_prompt, prompts)}")
    spec = TextSpec(
        facts.tokenizer,
        most,
        text.truncation_side,
        bool(text.lowercase),
        prompts,
        text.default_prompt or None,
        facts.pad_id,
        facts.offsets_positions,
        lacks_types=facts.has_types and all(x.name != TYPES for x in signature.inputs),
    )
    embedding = _make_embedding_spec(text, own, signature, facts, library.refusals)
    refusals = {"embed": embedding} if isinstance(embedding, str) else {}
    if head := _describe_head(facts.architecture, signature):
        refusals |= dict.fromkeys(("classify", "rerank"), head)
    elif not any(section.activation for section in settings.outputs.values()) and (
        isinstance(embedding, EmbeddingSpec) or all(len(y.shape) > 2 for y in signature.outputs)
    ):
        refusals["classify"] = "this model gives vectors and no classes, so use embed"
    return replace(spec, embedding=None if isinstance(embedding, str) else embedding), refusals


def choose_vectors_name(taken: Collection[str]) -> str:
    names = (f"embeddings_{n}" if n else "embeddings" for n in count())
    return next(name for name in names if name not in taken)


def _list_problems(
    settings: Settings, signature: Signature, facts: TextFacts | None
) -> Iterator[str]:
    inputs = {spec.name: spec for spec in signature.required_inputs}
    if not takes_tokens(signature):
        yield f"the graph has no input {quoted(IDS)} of shape [rows, tokens]"
    if strange := [spec.name for spec in inputs.values() if not _can_fill(spec)]:
        yield f"no tokenizer gives the input {listed(strange)}. Send arrays"
    if any(section.steps or section.given for section in settings.inputs.values()):
        yield "model.toml gives an input steps or a scaling"
    if facts is None:
        yield (
            "no tokenizer.json lies beside the graph. transformers writes one with "
            "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
        )
    if _get_fixed_length(signature) and MASK not in inputs:
        yield f"the graph has a fixed length and no {MASK}, so padding would change its answers"
    if not (settings.text.max_tokens or _get_fixed_length(signature)):
        yield (
            "no file says how many tokens the model takes, which sentence-transformers calls "
            "max_seq_length. Add to model.toml:\n[text]\nmax_tokens = <the number>"
        )


def _can_fill(spec: TensorSpec) -> bool:
    if spec.name.startswith(CACHE_PREFIX):
        return spec.shape[1:].count(FREE) == 1
    return spec.name in (IDS, MASK, TYPES, POSITIONS) and len(spec.shape) == 2


def _get_fixed_length(signature: Signature) -> int | None:
    [length] = [spec.shape[1] for spec in signature.inputs if spec.name == IDS]
    return None if length == FREE else length


def _describe_head(architecture: str, signature: Signature) -> str | None:
    """Say why a network gives no answer for a text as a whole, if it is such a one."""
    has_cache = any(spec.name.startswith(CACHE_PREFIX) for spec in signature.inputs)
    if architecture.endswith(_DECODERS) or (has_cache and not architecture):
        return "this model is a decoder, so only predict serves it"
    has_token_logits = any(x.name == "logits" and len(x.shape) == 3 for x in signature.outputs)
    if architecture.endswith(_TOKEN_HEADS) or has_token_logits:
        return "this model has a head that scores each token, so only predict serves it"
    return None


def _make_embedding_spec(
    text: TextSettings,
    own: TextSettings,
    signature: Signature,
    facts: TextFacts,
    refusals: Mapping[str, str],
) -> EmbeddingSpec | str:
    outputs = {spec.name: spec for spec in signature.outputs}
    if text.output is not None and text.output not in outputs:
        problem = f"text.output: {unknown('output', text.output, outputs)}"
        if own.output:
            raise ModelError(f"model.toml, {problem}")
        return problem
    include_prompt = text.include_prompt is not False
    name = choose_vectors_name(outputs)
    # A finished vector has pooled the prompt too, since its graph cannot know where that ends.
    is_finished = _FINISHED in outputs and not own.pooling and include_prompt
    output = text.output or (_FINISHED if is_finished else _find_token_vectors(outputs, facts))
    if output != _FINISHED and output and "embed" in refusals:
        return refusals["embed"]
    if output == _FINISHED and own.normalize is False and not own.pooling:
        raise ModelError(
            f"model.toml: text.normalize is false, but {quoted(output)} is finished in the graph; "
            "remove it, or state text.pooling too"
        )
    if output and len(outputs[output].shape) == 2 and not own.pooling:
        return EmbeddingSpec(output, (), bool(text.normalize), True, text.dimensions, name)
    head = _describe_head(facts.architecture, signature)
    if output is None or len(outputs[output].shape) not in (0, 3):
        if facts.architecture.endswith("ForSequenceClassification"):
            head = "this model gives scores and no vectors, so use classify or rerank"
        problem = head or (
            "no output is known to hold a vector for each token. If one does, or holds one for "
            "each text, add to model.toml:\n[text]\noutput = <its name, in quotes>"
        )
        if own.pooling:
            raise ModelError(f"model.toml has text.pooling, but {problem}")
        return problem
    if not text.pooling:
        return head or (
            "no file says how this model's token vectors become one, and a guess would give "
            "plausible wrong vectors. Its model card may say. Pass --set text.pooling=..., or add "
            'to model.toml:\n[text]\npooling = <"mean", "cls", "max" or "last">\n'
            "normalize = <true or false>"
        )
    pooling = (text.pooling,) if isinstance(text.pooling, str) else text.pooling
    normalize = bool(text.normalize)
    return EmbeddingSpec(output, pooling, normalize, include_prompt, text.dimensions, name)


def _find_token_vectors(outputs: Mapping[str, TensorSpec], facts: TextFacts) -> str | None:
    """Under another name, only the network's own width tells them from a head's scores."""
    if named := [name for name in _TOKEN_VECTORS if name in outputs]:
        return named[0]
    found = [x.name for x in outputs.values() if x.shape[2:] == (facts.width,)]
    return found[0] if len(found) == 1 and "logits" not in outputs else None

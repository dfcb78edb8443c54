"""The built-in encoders' reading of captions, restated as the content of Hugging Face's tokenizer.json."""

from typing import Any

from t2igan.gan.text.vocabulary import PADDING, UNSPACED

Json = dict[str, Any]
MARK = "▁"  # Begins each word.
WORD_CHARACTER = rf"[\p{{Alphabetic}}\p{{M}}\p{{Nd}}\p{{Pc}}\x{{200c}}\x{{200d}}&&[^{UNSPACED}]]"  # Python's \w.
# Quotation marks, the byte-order mark, ligatures, full-width forms and the commonest HTML.
REPAIRED = [
    *map(chr, [0x2BC, 0xFEFF, *range(0x2018, 0x2020), *range(0xFB00, 0xFB07), *range(0xFF01, 0xFFEF)]),
    *("&amp;", "&quot;", "&#39;", "&lt;", "&gt;"),
]


def for_words(vocabulary: list[str], length: int) -> Json:
    """The format's word-level model cannot leave unknown words out.

    So this is byte-pair encoding without merges: a marked word is found whole, or falls into letters that have no id.
    """
    ids = {f"{MARK}{word}" if id else PADDING: id for id, word in enumerate(vocabulary)}
    marking = _replace(f"(?=[{UNSPACED}])|(?<!{WORD_CHARACTER})(?={WORD_CHARACTER})", MARK)
    words = _matches(f"{MARK}(?:[{UNSPACED}]|{WORD_CHARACTER}+)")
    model = {"vocab": ids, "merges": [], "ignore_merges": True}
    return _tokenizer([*_lowering(), marking], [words], model, length, PADDING) | {"decoder": _replace(MARK, " ")}


def for_clip(tokenizer: Any) -> Json:
    """From open_clip's. Its repairs of wrong encodings and control characters do not carry over."""
    repairs = [_replace(text, new) for text in REPAIRED if (new := tokenizer.clean_fn(text)) != text]
    pieces = _matches(r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+")
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    model = {"vocab": tokenizer.encoder, "merges": list(tokenizer.bpe_ranks), "end_of_word_suffix": "</w>"}
    start, end = ([tokenizer.decoder[id], id] for id in (tokenizer.sot_token_id, tokenizer.eot_token_id))
    length, padding = tokenizer.context_length, tokenizer.decoder[0]
    return _tokenizer([*repairs, *_lowering()], [pieces, as_bytes], model, length, padding) | {
        "post_processor": {"type": "BertProcessing", "cls": start, "sep": end},
        "decoder": {"type": "Sequence", "decoders": [as_bytes, _replace("</w>", " ")]},
    }


def _lowering() -> list[Json]:
    # Unicode's rule, which Python's lower() follows.
    final_sigma = _replace(r"(?<=\p{Cased}\p{Case_Ignorable}*)Σ(?!\p{Case_Ignorable}*\p{Cased})", "ς")
    return [_replace(r"[\x00\x{fffd}]", " "), {"type": "NFC"}, final_sigma, {"type": "Lowercase"}]


def _tokenizer(normalizers: list[Json], splitters: list[Json], model: Json, length: int, padding: str) -> Json:
    return {
        "version": "1.0",  # Which both old and new readers take.
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": {"type": "BPE", **model},
        "truncation": {"direction": "Right", "max_length": length, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "direction": "Right",
            "strategy": {"Fixed": length},
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": padding,
        },
    }


def _matches(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

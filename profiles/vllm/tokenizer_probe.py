"""Text must come back from a tokenizer like Surya 2's, which has one character for each token.

From 5.18, transformers reads every `qwen3_5` vocabulary as bytes, whatever the model declares.
That garbles the prompt, and turns accents into U+FFFD or control characters.
"""

import json
import tempfile
from pathlib import Path

import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

TEXT = "città č ć ę ł"

vocabulary = {token: number for number, token in enumerate(["<unk>", "Ġ", *sorted(set(TEXT))])}
by_character = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
by_character.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
by_character.decoder = decoders.Fuse()
with tempfile.TemporaryDirectory() as folder:
    by_character.save(f"{folder}/tokenizer.json")
    Path(folder, "config.json").write_text(json.dumps({"model_type": "qwen3_5"}))
    declared = {"tokenizer_class": "TokenizersBackend", "unk_token": "<unk>"}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(declared))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

ids = [vocabulary[character] for character in TEXT]
blame = f"transformers {transformers.__version__}"
decoded = tokenizer.decode(ids)
assert decoded == TEXT, f"{blame} decodes {TEXT!r} as {decoded!r}"
encoded = tokenizer.encode(TEXT, add_special_tokens=False)
assert encoded == ids, f"{blame} encodes {TEXT!r} as {tokenizer.convert_ids_to_tokens(encoded)}"

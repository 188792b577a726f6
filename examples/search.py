"""Semantic search with MiniLM.

    python examples/search.py ["A QUESTION" [FILE]] [--device cl]

It ranks the lines of the file, or else a few of its own. The model (90 MB) comes from Hugging Face on the first run.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nnops as nn

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LINES = [
    "Let the dough rest overnight in the fridge before you bake it.",
    "The night train to Vienna leaves from platform four.",
    "A flat tyre needs a patch, some glue and a pump.",
    "Tomatoes want six hours of sun and regular watering.",
    "The central bank left interest rates unchanged.",
    "Jupiter has more than ninety moons.",
]


def load_tokenizer():
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    return tokenizer


def embed(model, tokenizer, texts):
    """A unit vector for each text: the mean over its tokens."""
    encoded = tokenizer.encode_batch(texts)
    ids, mask = np.array([text.ids for text in encoded]), np.array([text.attention_mask for text in encoded])
    tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    return nn.l2_normalize(np.sum(tokens, axis=1, where=mask[..., None] > 0))


def search(model, tokenizer, question, lines):
    """Each line's similarity to the question."""
    vectors = np.concatenate([embed(model, tokenizer, lines[i : i + 32]) for i in range(0, len(lines), 32)])
    return vectors @ embed(model, tokenizer, [question])[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="Which planet has many satellites?")
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()

    lines = list(filter(str.strip, given.file.read_text().splitlines())) if given.file else LINES
    if not lines:
        parser.error(f"{given.file} is empty")
    model = nn.load_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"), device=given.device)
    scores = search(model, load_tokenizer(), given.question, lines)
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:5.2f}  {lines[index]}")

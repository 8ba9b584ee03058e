"""Embeds sentences with MiniLM through `InferenceSession`, and ranks them against the first.

pip install huggingface_hub tokenizers
python examples/embed.py "A cat sleeps." "A kitten naps." "Rates rose again."
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tremula

SENTENCES = ["A cat sleeps on the sofa.", "Interest rates rose again.", "A kitten naps on the couch."]


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by their likeness to the first.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a Hugging Face name or a folder")
    parser.add_argument("--device", default="Cpu")
    args = parser.parse_args()

    def locate(file: str) -> str:
        return str(Path(args.model, file)) if Path(args.model).is_dir() else hf_hub_download(args.model, file)

    tokenizer: Any = Tokenizer.from_file(locate("tokenizer.json"))
    # From version 1 of `tokenizers`, only a compiled tokenizer encodes.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    encoded = [tokenizer.encode(sentence) for sentence in args.sentences]
    lengths = [int(np.sum(sentence.attention_mask)) for sentence in encoded]
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.zeros_like(mask)
    for row, sentence, length in zip(ids, encoded, lengths, strict=True):
        row[:length] = sentence.ids[:length]

    session = tremula.InferenceSession(locate("onnx/model.onnx"), device=args.device)
    (tokens,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    embeddings = (tokens * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for likeness, sentence in sorted(zip(embeddings @ embeddings[0], args.sentences, strict=True), reverse=True):
        print(f"{likeness:5.2f}  {sentence}")


if __name__ == "__main__":
    main()

"""Regenerate lossprobe/ctc/emissions.npz: what a trained CTC model emits for a few spoken sentences.

espeak-ng speaks each sentence, sox resamples it, and wav2vec 2.0 turns it into log-probabilities, 50 frames a second.
Needs those two programs and `pip install transformers`, none of which lossprobe itself depends on.

    python scripts/make_emissions.py [--out FILE]

The file holds no pickled objects:

    log_probs       float32 [total frames, 32]   the utterances, one after another
    input_lengths   int32 [n]
    targets         int32 [total labels]         the sentences as spoken (not as recognised), one after another
    target_lengths  int32 [n]
    transcripts     unicode [n]
    vocabulary      unicode [32]                 class 0 is the blank, and "|" ends every word, the last included
    origin          unicode []                   the model and the synthesiser
"""

import argparse
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

MODEL = "facebook/wav2vec2-base-960h"
SAMPLE_RATE = 16_000
VOICE = "en-us"
WORDS_PER_MINUTE = 150
BLANK = 0
DEFAULT_OUT = Path(__file__).resolve().parents[1] / "lossprobe" / "ctc" / "emissions.npz"

# Doubled letters matter: CTC must put a blank between the two.
SENTENCES = [
    "The little dog was still asleep.",
    "She wrote a letter to her brother in the morning.",
    "We shall need three good horses before the middle of summer.",
    "Nobody in the village could remember when the old bridge had been built.",
    "After dinner the children followed their father across the fields and down to the river.",
    "It is difficult to tell a small error from a large one, unless you already know what the answer should be.",
    (
        "The captain looked at the yellow moon, called his officers together, "
        "and told them that the ship would leave at seven."
    ),
    (
        "When the winter was over, the people of the valley opened their doors, "
        "carried their tables into the street, and talked until the middle of the night."
    ),
]


def output_of(command: list[str], stdin: bytes = b"") -> bytes:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def speak(sentence: str) -> np.ndarray:
    """The sentence as float32 samples at the model's rate."""
    wav = output_of(["espeak-ng", "-v", VOICE, "-s", str(WORDS_PER_MINUTE), "--stdout", sentence])
    raw_float32 = ["-t", "raw", "-e", "floating-point", "-b", "32", "-r", str(SAMPLE_RATE)]
    # Lower the volume a little, or resampling clips the peaks.
    samples = output_of(["sox", "-V1", "-v", "0.8", "-t", "wav", "-", *raw_float32, "-"], stdin=wav)
    return np.frombuffer(samples, dtype=np.float32)


def decode_greedily(log_probs: np.ndarray, vocabulary: list[str]) -> str:
    labels = [label for label, _ in itertools.groupby(log_probs.argmax(axis=1)) if label != BLANK]
    return "".join(vocabulary[label] for label in labels).replace("|", " ").strip()


def describe_origin(revision: str) -> str:
    version = output_of(["espeak-ng", "--version"]).decode().split(":")[1].split()[0]
    return (
        f"Log-softmax of the logits of {MODEL} (licence Apache-2.0, revision {revision}) on speech synthesised by "
        f"espeak-ng {version} (voice {VOICE}, {WORDS_PER_MINUTE} words a minute). Written by scripts/make_emissions.py."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=DEFAULT_OUT)
    out = parser.parse_args().out

    processor = Wav2Vec2Processor.from_pretrained(MODEL)
    model = Wav2Vec2ForCTC.from_pretrained(MODEL).eval()
    revision = Path(hf_hub_download(MODEL, "config.json")).parent.name  # a snapshot's folder is named for its commit
    label_of = processor.tokenizer.get_vocab()
    vocabulary = sorted(label_of, key=label_of.get)
    assert model.config.pad_token_id == BLANK and len(vocabulary) == model.config.vocab_size

    transcripts = [re.sub(r"[^A-Z' ]", "", sentence.upper()) for sentence in SENTENCES]
    # The model emits "|" after the last word too.
    targets = [[label_of[letter] for letter in transcript.replace(" ", "|") + "|"] for transcript in transcripts]
    emissions = []
    for sentence, transcript in zip(SENTENCES, transcripts, strict=True):
        audio = speak(sentence)
        inputs = processor.feature_extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        with torch.inference_mode():
            log_probs = model(inputs.input_values).logits[0].log_softmax(dim=1).numpy()
        emissions.append(log_probs)
        print(f"{len(audio) / SAMPLE_RATE:.1f} s, {len(log_probs)} frames")
        print(f"  spoken: {transcript}\n  heard:  {decode_greedily(log_probs, vocabulary)}")

    np.savez_compressed(
        out,
        log_probs=np.concatenate(emissions).astype(np.float32),
        input_lengths=np.array([len(emission) for emission in emissions], dtype=np.int32),
        targets=np.concatenate(targets).astype(np.int32),
        target_lengths=np.array([len(target) for target in targets], dtype=np.int32),
        transcripts=np.array(transcripts),
        vocabulary=np.array(vocabulary),
        origin=np.array(describe_origin(revision)),
    )
    print(f"wrote {out}")


if __name__ == "__main__":
    main()

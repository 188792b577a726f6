"""Speak with a Piper voice.

    python examples/speak.py ["SOME TEXT"] [--out speech.wav] [--device cl]

A text of your own needs the program espeak-ng, which spells it in phonemes. The voice (63 MB) comes from Hugging Face
on the first run.
"""

import argparse
import json
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import nnops as nn

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The rainbow has seven colors, and nobody has ever found its end."
PHONEMES = "ðə ɹˈeɪnboʊ hɐz sˈɛvən kˈʌlɚz, ænd nˈoʊbɑːdi hɐz ˈɛvɚ fˈaʊnd ɪts ˈɛnd."  # noqa: RUF001


def load_settings():
    return json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_text(encoding="utf-8"))


def spell(text, settings):
    command = ["espeak-ng", "-q", "--ipa", "-v", settings["espeak"]["voice"]]
    clauses = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return ", ".join(clauses.strip().splitlines()) + "."


def speak(model, settings, phonemes):
    """The samples. The voice takes a blank, "_", after each phoneme, and "^" and "$" at the ends."""
    numbers, manner = settings["phoneme_id_map"], settings["inference"]
    ids = [numbers[symbol][0] for symbol in "_".join(["^", *filter(numbers.get, phonemes), "$"])]
    scales = np.float32([manner["noise_scale"], manner["length_scale"], manner["noise_w"]])
    return model(input=np.array([ids]), input_lengths=np.array([len(ids)]), scales=scales).ravel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?")
    parser.add_argument("--out", default="speech.wav")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    if given.text and not shutil.which("espeak-ng"):
        parser.error("a text needs espeak-ng. Install it, as with `apt install espeak-ng`.")

    settings = load_settings()
    model = nn.load_model(hf_hub_download(REPOSITORY, VOICE), device=given.device, seed=0)
    samples = speak(model, settings, spell(given.text, settings) if given.text else PHONEMES)
    with wave.open(given.out, "wb") as file:
        file.setparams((1, 2, rate := settings["audio"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    print(f"{given.out}: {len(samples) / rate:.1f} s")

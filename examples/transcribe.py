"""Transcribe English speech with whisper-tiny.

    python examples/transcribe.py [speech.wav] [--device cl]

The file is 16-bit WAV, such as examples/speak.py writes. The model (150 MB) comes from Hugging Face on the first run.
"""

import argparse
import wave

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nnops as nn

REPOSITORY, FILES = "Xenova/whisper-tiny", ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]
RATE, WINDOW, HOP, BANDS, CHUNK = 16_000, 400, 160, 80, 30 * 16_000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def read_audio(path):
    """As one channel at Whisper's rate."""
    with wave.open(path) as file:
        channels, width, rate, count, *_ = file.getparams()
        if width != 2 or not count:
            raise wave.Error("it must have 16-bit samples")
        samples = np.frombuffer(file.readframes(count), "<i2").reshape(-1, channels).mean(axis=1) / 32768
    return np.float32(np.fft.irfft(np.fft.rfft(samples), count * RATE // rate) * RATE / rate)


def mel_filters():
    """Triangles of equal area, evenly spaced up to 1 kHz and logarithmically from there."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.float32([np.interp(bins, three, [0, 2 / (three[2] - three[0]), 0]) for three in corners])


def spectrogram(samples):
    padded = np.pad(np.pad(samples, (0, CHUNK - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    power = abs(nn.fft.rfft(frames * np.float32(np.hanning(WINDOW + 1)[:-1]))) ** 2
    levels = nn.log10(nn.maximum(nn.linear(power, mel_filters()), 1e-10))
    return np.asarray((nn.maximum(levels, levels.max() - 8) + 4) / 4).T[None]


def transcribe(encoder, decoder, tokenizer, samples):
    """Up to 30 seconds, by the likeliest token at each step."""
    heard, *_ = encoder(input_features=spectrogram(samples))
    cache = {name: np.zeros((1, 6, 0, 64), np.float32) for name in decoder.inputs if name.startswith("past")}
    new, tokens, end = list(map(tokenizer.token_to_id, PROMPT)), [], tokenizer.token_to_id("<|endoftext|>")
    while new != [end] and len(tokens) < 224:
        is_later = np.array([bool(tokens)])
        logits, *present = decoder(
            input_ids=np.array([new]), encoder_hidden_states=heard, use_cache_branch=is_later, **cache
        )
        for name, part in zip(cache, present, strict=False):
            if "decoder" in name or not tokens:  # the audio's keys and values come only from the first step
                cache[name] = part
        new = [int(logits[0, -1, : end + 1].argmax())]
        tokens += new
    return tokenizer.decode(tokens).strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", nargs="?", default="speech.wav")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    try:
        audio = read_audio(given.audio)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"can't read {given.audio}: {error}. examples/speak.py makes such a file.")

    models = [nn.load_model(hf_hub_download(REPOSITORY, name), device=given.device) for name in FILES]
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    for start in range(0, len(audio), CHUNK):
        print(transcribe(*models, tokenizer, audio[start : start + CHUNK]))

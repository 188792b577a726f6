"""Signal processing: filter a recording, find its tones and the delay of its echo."""

import numpy as np

rate = 800
t = np.linspace(0, 1, rate, endpoint=False)
rng = np.random.default_rng(11)
clean = np.sin(2 * np.pi * 50 * t) + 0.5 * np.cos(2 * np.pi * 120 * t + np.deg2rad(30))
noise = 0.3 * rng.standard_normal(t.size)
recording = clean + noise + np.polyval([0.8, -0.2, 0.1], t)
recording -= np.polyval(np.polyfit(t, recording, 2), t)

taps = np.sinc(2 * 150 / rate * (np.arange(31) - 15)) * np.hamming(31)
taps /= np.sum(taps)
filtered = np.convolve(recording, taps, "same")

frames = np.lib.stride_tricks.sliding_window_view(filtered, 160)[::80] * np.hanning(160)
power = np.mean(np.abs(np.fft.rfft(frames)) ** 2, 0)
frequencies = np.fft.rfftfreq(160, 1 / rate)
decibels = 10 * np.log10(power / np.amax(power) + np.finfo(float).eps)
is_peak = np.logical_and(decibels[1:-1] > decibels[:-2], decibels[1:-1] > decibels[2:])
peaks = np.nonzero(is_peak & (decibels[1:-1] > -15))[0] + 1
tones = frequencies[peaks]

gate = np.concatenate(([1], 2 * np.ones(rate // 2 - 1), [1], np.zeros(rate // 2 - 1)))
analytic = np.fft.ifft(np.fft.fft(filtered) * gate)
phase = np.unwrap(np.angle(analytic))
pitch = np.median(np.diff(phase)) * rate / (2 * np.pi)

echo = np.append(np.zeros(37), noise[:-37])
delay = np.argmax(np.correlate(echo, noise, mode="full")) - (len(noise) - 1)

bands = np.digitize(frequencies, [40, 100, 200])
energy = np.array([power[bands == band].sum() for band in np.unique(bands)])
samples = np.rint(filtered / np.ptp(filtered) * 32767).astype(np.int16)
stereo = np.stack((samples, np.roll(samples, 5)), 1)
print("tones", tones, "delay", delay, "pitch", round(float(pitch), 1))

results = [filtered, tones, pitch, delay, energy, stereo, np.average(frequencies, weights=power)]

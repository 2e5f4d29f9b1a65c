"""The media in a summary of an event file, as torch, tensorboardX and TensorFlow write them."""

from typing import Any

import numpy as np

from trialrun._media.kinds import Audio, Histogram, Image, Text

_DOUBLE = 2  # as TensorFlow's DataType


def media_of(value: Any, plugin: str) -> list[Any]:
    """`plugin` is the one that its tag's first summary named."""
    kind = value.WhichOneof("value")
    strings = list(value.tensor.string_val)
    if kind == "image":
        return [Image(value.image.encoded_image_string)]
    if kind == "audio":
        return [Audio(value.audio.encoded_audio_string)]
    if kind == "histo" and len(value.histo.bucket):
        histo = value.histo
        edges = np.clip([histo.min, *histo.bucket_limit], histo.min, histo.max)
        return [Histogram(counts=list(histo.bucket), bins=edges.tolist())]
    if plugin == "images":  # after the width and the height
        return [Image(each) for each in strings[2:]]
    if plugin == "audio":  # each with its label
        return [Audio(each) for each in strings[::2]]
    if plugin == "text":
        return [Text("\n".join(each.decode(errors="replace") for each in strings))]
    if plugin == "histograms":
        buckets = _numbers(value.tensor).reshape(-1, 3)
        if len(buckets):
            return [Histogram(counts=buckets[:, 2], bins=[*buckets[:, 0], buckets[-1, 1]])]
    return []


def _numbers(tensor: Any) -> Any:
    if tensor.tensor_content:
        dtype = "<f8" if tensor.dtype == _DOUBLE else "<f4"
        return np.frombuffer(tensor.tensor_content, dtype)
    return np.array(tensor.double_val or tensor.float_val)

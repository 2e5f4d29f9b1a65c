"""The libraries and formats whose reads no hook sees."""

import re
import sys

NATIVE = (
    *(".parquet", ".pq", ".feather", ".arrow", ".orc", ".tfrecord", ".tfrecords", ".nc"),
    *(".safetensors", ".onnx", ".gguf", ".faiss", ".tflite"),
)
_LIBRARIES = (
    *("pyarrow", "polars", "duckdb", "tensorflow", "lightgbm", "xgboost", "catboost", "cv2"),
    *("soundfile", "torchaudio", "rasterio", "netCDF4", "fasttext", "sentencepiece"),
    *("tokenizers", "lmdb"),
)
_CALLS = ("ctypes", "read_parquet", "subprocess", r"os\.system", "popen")
READS_UNSEEN = re.compile(rf"\b({'|'.join((*_LIBRARIES, *_CALLS))})\b".encode())


def may_have_read(path: str) -> bool:
    """Whether native code in this process, or a child of `multiprocessing`, may have read it."""
    readers = (*_LIBRARIES, "multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")
    return path.lower().endswith(NATIVE) or any(name in sys.modules for name in readers)

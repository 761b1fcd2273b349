"""Reads users' files into Dask frames.

reader.py picks a format; delimited.py, parquet.py and libsvm.py each plan partitions and parse them into Arrow;
frames.py hands those to pandas or cuDF. For text, dialect.py, header.py and inference.py decide once, on the client,
what a file means, and records.py and cells.py hold every partition to that.
"""

from gpuboost.pipeline.reading.frames import source_files
from gpuboost.pipeline.reading.reader import read
from gpuboost.pipeline.reading.sources import File, list_files
from gpuboost.pipeline.reading.spreadsheet import spreadsheet_safe
from gpuboost.pipeline.reading.summary import Description, describe

__all__ = ["Description", "File", "describe", "list_files", "read", "source_files", "spreadsheet_safe"]

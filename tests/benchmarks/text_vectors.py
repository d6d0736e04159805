"""Write a Parquet table of `item` and `vector`, from a text column of ITEMS and a pretrained model.

dglkg does not depend on the model, so run this in an environment with sentence-transformers and pyarrow:

    ENV/bin/python tests/benchmarks/text_vectors.py ITEMS OUT --column title
"""

import argparse

import pyarrow as pa
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("items", help="a Parquet table with the column `item`")
    parser.add_argument("out")
    parser.add_argument("--column", default="title", help="an item that has no text there gets no row")
    chosen = parser.parse_args()
    items = pq.read_table(chosen.items, columns=["item", chosen.column]).drop_null()
    items = items.filter([bool(text.strip()) for text in items[chosen.column].to_pylist()])
    vectors = SentenceTransformer(MODEL).encode(items[chosen.column].to_pylist())
    column = pa.array(list(vectors), pa.list_(pa.float32()))
    pq.write_table(pa.table({"item": items["item"], "vector": column}), chosen.out)

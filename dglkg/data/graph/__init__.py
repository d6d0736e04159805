"""The knowledge graph of a data set: facts from triples, attributes, words and friends."""

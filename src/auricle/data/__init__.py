"""Training data: sound banks, scene synthesis, labelled corpora and downloads."""

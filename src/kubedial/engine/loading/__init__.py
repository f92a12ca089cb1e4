"""The steps of loading: decoding a file, applying defaults, merging drop-ins and parsing flags."""

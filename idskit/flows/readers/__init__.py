"""Table readers: delimited text, JSON, ARFF, Parquet and DataFrames."""

"""Tables: CSV and Parquet with numbers and categories, and the click logs of Criteo."""

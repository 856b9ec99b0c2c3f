//! Reads what users hand to Signalbox: YAML, rows of data, secrets and models.

"""The compiled steps of Tucker fits."""

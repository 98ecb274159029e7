"""Run the formulas and functions that users put in a layer dict."""

"""Reasons from a symptom to its cause, where no rule names one. See docs/diagnosis.md.

`in_ray`, `in_kubernetes` and `in_spec` list the anomalies. `walk` ranks them against a symptom, and `deepening` adds
the result to the findings that name only a symptom.
"""

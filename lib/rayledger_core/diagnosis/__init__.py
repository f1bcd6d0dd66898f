"""Diagnosis: pure rules that read the view, and the incidents that their findings open, update and resolve.

`evaluation.evaluate` is the entry point. `rules` declares each incident kind with its rules, and `kinds` lists them.
"""

"""Pure functions from a valid manifest to the Kubernetes objects it stands for.

Builders work on raw JSON, so that fields unknown to us reach the pods. Each result is complete, and shares nothing with
the arguments. `children` lists what a cluster owns, and `recipes` finds a builder by the name that an action carries.
"""

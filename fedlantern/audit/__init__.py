"""The privacy audit: attacks on a simulated study whose secrets are coin flips.

`canaries` randomises the secrets, `transcript` records the coordinator's view, `attacks` guess the
secrets from it, and `scoring` and `verdict` judge the guesses. docs/privacy-audit.md is the manual.
"""

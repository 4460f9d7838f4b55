"""The release number and the notice, which reports and batches record."""

__version__ = "0.2.0"
NOTICE = "Research software, not a medical device."

"""The one reader of chat messages, for logs, spans, tables and runners' replies.

`reader.py` walks a request or a reply. What only one provider or framework writes is in that
dialect's module, and `recognising.py` lists them.
"""

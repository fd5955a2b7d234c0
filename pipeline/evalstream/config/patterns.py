"""The patterns that names in the config must match, and each one's rule in words."""

TOPIC = r"^[a-zA-Z0-9._-]{1,249}$"
ENVIRONMENT = r"^[a-z0-9_-]{1,40}$"
HEADER = r"^[A-Za-z0-9-]{1,100}$"

RULES = {
    TOPIC: "a topic's name has 1 to 249 letters, digits, dots, dashes or underscores",
    ENVIRONMENT: "an environment's name has 1 to 40 small letters, digits, dashes or underscores",
    HEADER: "a header's name has 1 to 100 letters, digits or dashes",
}

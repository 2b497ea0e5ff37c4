"""The languages that the server lists for clients that ask: VoxCPM2's thirty, by their codes."""

from vox8.text.language import language_code

_NAMES = """Arabic Burmese Chinese Danish Dutch English Finnish French German Greek Hebrew Hindi Indonesian Italian
Japanese Khmer Korean Lao Malay Norwegian Polish Portuguese Russian Spanish Swahili Swedish Tagalog Thai Turkish
Vietnamese"""

LANGUAGES = {language_code(name): name for name in _NAMES.split()}

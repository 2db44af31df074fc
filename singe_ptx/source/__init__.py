"""Reading PTX: text with its origins, template expansion, and the parser."""

mode: "off"
project: tunesteer
entity: null  # the default entity of the account

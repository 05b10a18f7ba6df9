name: starter
about: 600 model-written true or false statements that need no download; not for clinical claims.

name: auto
seeds: 3

channels:
  - conda-forge
dependencies:
  - python=3.11
  # The viewer is built during the install.
  - nodejs>=20
  - pip

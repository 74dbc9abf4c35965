name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  ros:
    name: ROS 2 ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    container:
      image: ros:${{ matrix.distro }}-ros-base
      options: --shm-size 1g # Docker's 64 MB is less than the cameras' shared-memory segment
    env:
      DEBIAN_FRONTEND: noninteractive
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v5
      - name: Install the rosdep keys
        run: |
          apt-get update
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths . --ignore-src --rosdistro "$ROS_DISTRO" -y
      - name: Test
        run: |
          # shellcheck disable=SC1090
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          scripts/test

  no-ros:
    name: No ROS, Python 3.14
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: | # 3.10 is for the stand-in for a vehicle; the last one is the default
            3.10
            3.14
      - run: scripts/run demo
      - run: scripts/test
        env:
          UW_PERCEPTION_TEST_INSTALL: "1"

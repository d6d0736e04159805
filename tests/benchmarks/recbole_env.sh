#!/usr/bin/env bash
# Make the environment that recbole_peer.py runs in: RecBole's pins conflict with ours.
set -euo pipefail

folder=${1:?usage: recbole_env.sh DIR}
"${PYTHON:-python3}" -m venv "$folder"
install() { "$folder/bin/python" -m pip install --no-compile "$@"; }

install torch==2.13.0
install "setuptools<81" "numpy<2" "pandas<3" dgl==1.1.3 \
    scipy scikit-learn tensorboard pyyaml tqdm colorlog colorama texttable psutil
# Its other dependencies serve tuning and plots, and are large.
install --no-deps recbole==1.2.1

# Compile only the modules that a run imports, so that compiling is not counted as RecBole's time.
PYTHONDONTWRITEBYTECODE= DGLBACKEND=pytorch "$folder/bin/python" -c "
import dgl, torch._dynamo
import recbole.config, recbole.data, recbole.trainer
import recbole.model.general_recommender, recbole.model.knowledge_aware_recommender
import recbole.model.sequential_recommender
"

"""The peer of the cold `dvc repro`, as a plain scikit-learn script: plain_sklearn.py MNIST EX3

It scores the default models, except the CNN, and prints their accuracies. It reads prepared arrays,
draws nothing and stores nothing. Its settings are the quickest found that reach the pipeline's
accuracies, or else the best that it can do.
"""

import sys
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.neural_network import MLPClassifier

warnings.simplefilter("ignore")
X, y, X_test, y_test = np.load(sys.argv[1]).values()
X, X_test = (images.reshape(-1, 784) / np.float32(255) for images in (X, X_test))
features, digits, *_ = np.load(sys.argv[2]).values()
logistic = LogisticRegression(solver="newton-cg")
scores = []

labels = np.append(y, y_test)
pair = np.isin(labels, [3, 8])
binarized = np.float32(np.vstack([X, X_test])[pair] > 0)
folds = StratifiedKFold(10, shuffle=True, random_state=0)
for model in (
    logistic,
    MLPClassifier(learning_rate_init=0.003, max_iter=20, random_state=0),
    BernoulliNB(),
):
    scores.append(cross_val_score(model, binarized, labels[pair], cv=folds, n_jobs=-1).mean())

X_ex3, X_ex3_test, y_ex3, y_ex3_test = train_test_split(
    features.reshape(-1, 400), digits, test_size=0.3, stratify=digits, random_state=0
)
for model in (OneVsRestClassifier(logistic, n_jobs=-1), MLPClassifier((512,), random_state=0)):
    scores.append(model.fit(X_ex3, y_ex3).score(X_ex3_test, y_ex3_test))

for model in (OneVsRestClassifier(logistic, n_jobs=-1), MLPClassifier((384, 256), random_state=0)):
    scores.append(model.fit(X, y).score(X_test, y_test))
print(*(f"{score:.4f}" for score in scores))

"""Machine learning: principal components, then softmax regression and nearest neighbours."""

import numpy as np

rng = np.random.RandomState(0)
classes, each, features = 3, 30, 6
means = rng.uniform(-3, 3, size=(classes, features))
X = np.vstack([rng.multivariate_normal(mean, np.eye(features), each) for mean in means])
y = np.repeat(np.arange(classes), each)
order = rng.permutation(len(X))
X, y = X[order], y[order]
X = (X - X.mean(0)) / X.std(0)

variances, directions = np.linalg.eigh(np.cov(X.T))
leading = variances.argsort()[::-1][:3]
explained = np.cumsum(variances[leading]) / np.sum(variances)
Z = np.c_[X.dot(directions[:, leading]), np.ones(len(X))]
train, test = np.split(Z, [60])
y_train, y_test = np.split(y, [60])

W = np.zeros((Z.shape[1], classes))
targets = np.eye(classes)[y_train]
losses = []
for _ in range(15):
    scores = np.dot(train, W)
    p = np.exp(scores - np.max(scores, 1, keepdims=True))
    p /= np.sum(p, 1)[:, None]
    losses.append(-np.mean(np.log(p[range(len(train)), y_train])))
    W -= 0.5 * train.T.dot(p - targets) / len(train)
predicted = np.argmax(test @ W, 1)

confusion = np.zeros((classes, classes), dtype=np.int64)
np.add.at(confusion, (y_test, predicted), 1)
accuracy = np.trace(confusion) / confusion.sum()
recall = np.diag(confusion) / np.maximum(confusion.sum(axis=1), 1)

squared = ((test[:, None, :] - train[None]) ** 2).sum(-1)
neighbours = y_train[np.argpartition(squared, 5, axis=1)[:, :5]]
votes = np.apply_along_axis(np.bincount, 1, neighbours, minlength=classes).argmax(axis=1)
found, sizes = np.unique(votes, return_counts=True)
print(f"accuracy {accuracy:.2%}, agree: {np.array_equal(votes, predicted)}")

results = [explained, np.array(losses), confusion, recall, votes, found, sizes]

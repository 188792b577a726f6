"""Finance: the risk of a portfolio, from daily prices with gaps."""

import numpy as np

np.random.seed(7)
days, assets = 120, 4
correlation = np.full((assets, assets), 0.3)
np.fill_diagonal(correlation, 1.0)
volatility = np.array([0.01, 0.015, 0.02, 0.012])
covariance = correlation * np.outer(volatility, volatility)

shocks = np.random.randn(days, assets).dot(np.linalg.cholesky(covariance).T)
prices = 100 * np.cumprod(1 + 0.0005 + shocks, axis=0)
prices[np.random.rand(days, assets) < 0.03] = np.nan
typical = np.nanmedian(prices, axis=0)
spread = np.nanstd(prices, axis=0, ddof=1)

day = np.arange(days)
for j in range(assets):
    missing = np.isnan(prices[:, j])
    prices[missing, j] = np.interp(day[missing], day[~missing], prices[~missing, j])

returns = np.diff(np.log(prices), axis=0)
estimate = np.cov(returns, rowvar=False)
weights = np.linalg.solve(estimate, np.ones(assets))
weights /= weights.sum()
risk = np.sqrt(np.einsum("i,ij,j", weights, estimate, weights) * 252)

daily = returns @ weights
value_at_risk = -np.percentile(daily, 5)
shortfall = -daily[daily < -value_at_risk].mean()
wealth = np.r_[1.0, np.exp(daily.cumsum())]
drawdown = 1 - wealth / np.maximum.accumulate(wealth)
moving = np.convolve(wealth, np.ones(10) / 10, mode="valid")
crossings = np.flatnonzero(np.diff(np.sign(wealth[9:] - moving)))

design = np.column_stack([np.ones(len(daily)), daily])
betas = np.linalg.lstsq(design, returns, rcond=None)[0][1]
print("weights", np.round(weights, 3), "risk %.3f" % risk, "worst day", drawdown.argmax())  # noqa: UP031

results = [typical, spread, weights, risk, shortfall, drawdown, crossings, betas, np.corrcoef(returns.T)]

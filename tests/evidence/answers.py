"""Answers as models write them, with their outputs. A model wrote and labelled these.

⟦x⟧ is a number that the evidence supports, and ⟪x⟫ one that it does not. Other digits claim nothing.
"""

REGIONS = """\
         revenue  orders     share    growth
region
East   1234567.89    4210  0.412345  0.183211
North   987654.32    3377  0.329876 -0.031402
South   771790.10    2598  0.257779  0.004871
total 2994012.31"""
SALES_ZH = """\
    地区        销售额   订单数        同比
0   华东  123456789.5  35210  0.125431
1   华北   35210987.0   8120 -0.083377
2   华南      35412.8    612  0.004412
3   西部       8650.0     97 -0.214900
4   东北       1290.5     15  0.350000"""
TEST = """\
TtestResult(statistic=np.float64(-2.8731), pvalue=np.float64(4.2137e-05), df=np.float64(889.0))
r = -0.54950, n = 891
ConfidenceInterval(low=np.float64(12.3812), high=np.float64(17.9044))
mean age 29.69911764705882, missing 177, outliers 116"""
MONTHS = """\
month
2024-01    1.204500e+06
2024-02    1.498200e+06
2024-03    9.871000e+05
Freq: M, Name: amount, dtype: float64
margin: 14.7% to 21.2%
latest order: 2024-03-28 17:45:09"""

ANSWERS = [
    (
        REGIONS,
        """\
**East grew fastest**, by ⟦18.3%⟧, to ⟦$1.23M⟧ (⟦41%⟧ of the ⟦$2,994,012⟧ total) in Q3 2024.

1. North fell ⟦3.1%⟧, to about ⟦$990,000⟧.
2. South was flat (⟦+0.5%⟧), with ⟦2,598⟧ orders.
3. East's average order was ⟪$293.25⟫, ⟪1.6⟫x that of 2023.

See `growth_2024.png` and sales-2024-q3.csv. I used `df.head(10)` and pandas 2.2.1.""",
    ),
    (
        REGIONS,
        """\
## 1. Summary
### 1.1 Top 3 regions, FY2024

| Rank | Region | Revenue ($M) | Share (%) | Growth | Orders |
|---:|---|---:|---:|---:|---:|
| 1 | East | ⟦1.23⟧ | ⟦41.2⟧ | ⟦+18.3%⟧ | ⟦4,210⟧ |
| 2 | North | ⟦0.99⟧ | ⟦33.0⟧ | ⟦−3.1%⟧ | ⟦3,377⟧ |
| 3 | South | ⟪0.87⟫ | ⟦25.8⟧ | ⟪-0.5%⟫ | ⟪2,600⟫ |

## Revenue reached ⟦3 million⟧
Step 2 of the method dropped order #10442 and SKU-2291 (see [note 4](https://example.com/a/17?b=93)).""",
    ),
    (
        REGIONS,
        "North rose ⟪3.1%⟫. It saw a ⟦3%⟧ drop, or ⟦314 basis points⟧. East has over ⟦4,000⟧ orders, "
        "South nearly ⟦2,600⟧, and North more than ⟪3,400⟫. "
        "Shares run from ⟦26⟧–⟦41%⟧, revenue from ⟦0.8⟧ to ⟦1.2 million⟧, "
        "or ⟦772K⟧ at the least. East is 1st, at ⟦1,235,000⟧ or `⟦1234567.89⟧`, and not ⟪1,234,567.90⟫.",
    ),
    (
        TEST,
        """\
The difference is significant (t = ⟦-2.87⟧, p = ⟦4.2 × 10⁻⁵⟧, so p < 0.001 at α = 0.05; n = ⟦891⟧).

- 95% CI: [⟦12.38⟧, ⟦17.90⟧], rounded to 2 decimal places
- There is a negative correlation of ⟦0.55⟧ between class and fare (R² = ⟪0.30⟫)
- Mean age is ⟦29.7⟧; ⟦177⟧ values (⟪19.9%⟫) are missing
- By the 1.5 × IQR rule, ⟦116⟧ fares above the 75th percentile are outliers, mostly in class 1

Caveats: (1) ages are self-reported, and (2) the 7-day window is arbitrary.""",
    ),
    (TEST, "@p_value[⟦0.0000⟧] @correlation[⟦-0.55⟧] @mean_age[⟪29.69⟫] @r[⟪0.55⟫] @p[⟦4.21e-05⟧]"),
    (
        MONTHS,
        """\
Sales peaked in February 2024 at ⟦1,498,200⟧, then slid to ⟦$987.1k⟧ by March 28, 2024 (last order 17:45, or
5:45 pm, on 28/03/2024). Margins were ⟦14.7⟧-⟦21.2%⟧, that is ⟦0.147⟧ at the low end. There were ⟪28⟫ refunds
and ⟪45⟫ complaints in the last 3 months of 2023–24. The total is ⟪2047⟫.

```python
df[df.amount > 5000].resample("7D").sum() / 1e6
```""",
    ),
    (
        SALES_ZH,
        """\
## 一、结论
2024年第3季度，**华东销售额最高**，达⟦1.2亿⟧元，同比增长⟦12.5%⟧，共⟦3.5万⟧笔订单。

1、华北为⟦3521万⟧元，同比下降⟦8.3%⟧。
2、华南约⟦3.5万⟧元，基本持平（⟦0.4%⟧）。
3、西部下滑⟦21.5%⟧，客单价⟪89.2⟫元。

建议：（1）在10月1日前复盘前3名地区；（2）关注双11。详见图1和 销售_2024.xlsx。""",
    ),
    (
        SALES_ZH,
        """\
| 排名 | 地区 | 销售额（万元） | 同比 |
|---|---|---|---|
| 1 | 华东 | ⟦12,345.7⟧ | ⟦12.54%⟧ |
| 2 | 华北 | ⟦3,521.1⟧ | ⟦-8.34%⟧ |
| 3 | 华南 | ⟪4.5⟫ | ⟦0.44%⟧ |

1-9月华东共⟦1亿2346万⟧元，华北⟦3500多万⟧元，华南⟦3万5千⟧元，西部近⟦9000⟧元。""",
    ),
    (
        SALES_ZH,
        "华南有⟦６１２⟧笔，华北有⟦８，１２０⟧笔，华东增长⟦１２．５％⟧，东北增长⟦百分之35⟧，即⟦3.5成⟧。"
        "华北增长了⟪8.3%⟫。订单数分别为⟦97⟧，⟦612⟧和⟦15⟧。共有⟪4⟫个地区，合计⟪1.6亿⟫元，比目前⟪120⟫家门店多。"
        "近30天（截至2024年9月30日 18:00）的数据保留2位小数，订单号：20240930001。",
    ),
    (
        TEST,
        "两组差异显著（p值小于0.05，t=⟦-2.873⟧），95%置信区间为⟦12.4⟧~⟦17.9⟧，"
        "相关系数为⟦负0.55⟧，样本⟦891⟧人。",
    ),
    (REGIONS, "Der Osten erzielte ⟦1.234.567,89⟧ € mit ⟦4.210⟧ Aufträgen (⟦41,2 %⟧), le Nord ⟦987 654⟧ €."),
    (
        'North,120,345\n{"sizes":[7,88,9012]}\n[150 275]\nweight 72.46',
        "North has ⟦120⟧ and ⟦345⟧; sizes are ⟦7⟧,⟦88⟧,⟦9012⟧; "
        "the range is ⟦150⟧ - ⟦275⟧; it weighs ⟦72.5⟧kg.",
    ),
    ("", "⟪42⟫."),
    (
        "",
        "1. Open Sheet 2 in v1.4.\n2) Check ID 00123 for COVID-19, H1 and 3D.[1]\n"
        "   - **3.** Mail a1@b2.example the 3 key findings of Q4'23 in report(1).xlsx by 9:00 UTC+8",
    ),
]

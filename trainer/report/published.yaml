# AUROC in percent as the papers print it, on their own splits and shifts.
digits: {CTS: {standard: 93.1, shifted: 73.8}}
fashion: {CTS: {standard: 92.1, shifted: 78.7}}
wbc: {CTS: {standard: 88.8, shifted: 72.1}}
brain: {CTS: {standard: 98.2, shifted: 79.0}}
brain_leaky: {CTS: {standard: 98.2, shifted: 79.0}}
driving: {CTS: {standard: 92.9, shifted: 84.2}}
camelyon17: {CTS: {standard: 75.0, shifted: 72.4}}
chest: {CTS: {standard: 72.8, shifted: 71.6}}
skin: {CTS: {standard: 90.7, shifted: 70.8}}
fundus: {CTS: {standard: 96.1, shifted: 73.2}}
waterbirds: {CTS: {standard: 76.5, shifted: 74.0}}
mvtec (mean): {CTS: {standard: 94.2, shifted: 87.6}}
visa (mean): {CTS: {standard: 89.3, shifted: 82.1}}
cifar10: {CVT: {standard: 96.72, svhn: 99.9, dtd: 100}}
cifar100: {CVT: {standard: 79.37, svhn: 98.78, dtd: 100}}

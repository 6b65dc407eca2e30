// Numbers and dates as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => compact.format(number);

export const rate = (usd) => `$${usd}`;

/** As the terminal prints it. An unknown cost is never shown as zero, and neither is a small one. */
export function money(usd) {
  if (usd === null) return "unknown";
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const minimumFractionDigits = usd > 0 && usd < 1 ? 4 : 2;
  return usd.toLocaleString("en", { style: "currency", currency: "USD", minimumFractionDigits });
}

export const percent = (share) => `${Math.round(100 * share)}%`;

export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const shortDate = (day) =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

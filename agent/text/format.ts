/** How sizes, times and counts appear in reasons and reports. */

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
const TIME_UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
] as const;

export function formatBytes(bytes: number): string {
  if (bytes === Infinity) {
    return 'off';
  }
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1))} ${BYTE_UNITS[power] ?? ''}`;
}

/** The two largest units: `1h30m`, `2d`, `250ms`. */
export function formatDuration(ms: number): string {
  if (ms === Infinity) {
    return 'off';
  }
  const first = TIME_UNITS.findIndex(([, unitMs]) => ms >= unitMs);
  if (first < 0) {
    return ms < 1 ? '0s' : `${Math.floor(ms)}ms`;
  }
  let text = '';
  let rest = ms;
  for (const [unit, unitMs] of TIME_UNITS.slice(first, first + 2)) {
    if (rest >= unitMs) {
      text += `${Math.floor(rest / unitMs)}${unit}`;
    }
    rest %= unitMs;
  }
  return text;
}

/** To the second, in UTC. */
export function formatTime(ms: number): string {
  return `${new Date(ms).toISOString().slice(0, 19).replace('T', ' ')}Z`;
}

export function formatShare(fraction: number): string {
  return fraction === Infinity ? 'off' : `${Number((fraction * 100).toFixed(1))}%`;
}

export function count(amount: number, noun: string, plural = `${noun}s`): string {
  // The first use of a locale takes as long as a tenth of a command.
  const digits = amount < 1000 ? String(amount) : amount.toLocaleString('en-US');
  return `${digits} ${amount === 1 ? noun : plural}`;
}

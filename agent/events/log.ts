import { type Logger, pino } from 'pino';
import { printableJson } from '../text/printable.js';

export interface Destination {
  write(line: string): void;
}

/** pino's own destinations hang or crash on a full disk or a blocked pipe, so each of ours is a plain `write`. */
export function createLogger(destination: Destination): Logger {
  return pino(
    { base: null, timestamp: false, formatters: { level: (level) => ({ level }) } },
    { write: (line) => destination.write(printableJson(line)) },
  );
}

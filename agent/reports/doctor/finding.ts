export interface Finding {
  level: 'ok' | 'warning' | 'error';
  check: string;
  message: string;
  /** What to do about it. */
  advice?: string;
}

export function ok(check: string, message: string): Finding {
  return { level: 'ok', check, message };
}

export function warning(check: string, message: string, advice: string): Finding {
  return { level: 'warning', check, message, advice };
}

export function error(check: string, message: string, advice: string): Finding {
  return { level: 'error', check, message, advice };
}

import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { AgentEvent, Report } from '../model/event.js';

const node = hostname();

export function stamp({ type, ...report }: Report, nowMs: number): AgentEvent {
  return { time: new Date(nowMs).toISOString(), type, node, ...report, id: randomUUID() };
}

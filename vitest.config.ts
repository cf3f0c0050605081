import { defineConfig } from 'vitest/config';

const suite = (name: string, include: string, exclude: string[], testTimeout: number) => ({
  test: { name, include: [include], exclude, testTimeout, hookTimeout: testTimeout },
});

export default defineConfig({
  test: {
    projects: [
      suite('main', 'test/**/*.test.ts', ['test/cluster/**', 'test/browser/**', 'test/package/**'], 120_000),
      suite('cluster', 'test/cluster/*.test.ts', [], 900_000),
      suite('browser', 'test/browser/*.test.ts', [], 120_000),
      suite('package', 'test/package/*.test.ts', [], 600_000),
    ],
  },
});

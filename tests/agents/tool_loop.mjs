import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const thinkgate = createOpenAI({ baseURL: process.argv[2], apiKey: "unused" });
const result = streamText({
  model: thinkgate("m"),
  prompt: "Weather in Paris?",
  tools: {
    weather: tool({ inputSchema: z.object({ city: z.string() }), execute: ({ city }) => `sunny in ${city}` }),
  },
  stopWhen: stepCountIs(3),
});
const steps = await result.steps;
console.log(JSON.stringify({ text: await result.text, steps: steps.length, reasoning: steps[0].reasoningText }));

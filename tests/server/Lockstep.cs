// Drives a server with the example's client, and prints what test_clients.py checks.

using System;
using System.Collections.Generic;
using System.Threading.Tasks;
using Newtonsoft.Json.Linq;
using TaichiSim;

static class Lockstep
{
    static void Main(string[] arguments) { Run(arguments[0]).GetAwaiter().GetResult(); }

    static async Task Run(string address)
    {
        using (var client = new Client())
        {
            await client.Connect(address);
            await client.Send(new { type = "surfaces" });
            await client.Receive();
            var push = new Dictionary<string, object> { { "bodies.ball.force", new[] { 0, 0, 0.25 } } };
            var bytes = new byte[12];
            for (var frame = 0; frame < 24; frame++)
            {
                var state = await client.Step(push);
                foreach (var each in state.Json["events"]) Console.WriteLine(each["type"]);
                Buffer.BlockCopy(state.Positions, 0, bytes, 0, bytes.Length);
            }
            Console.WriteLine(BitConverter.ToString(bytes));
            try { await client.Step(new { nothing = 1 }); }
            catch (ServerException error) { Console.WriteLine(error.Message.Split('\n')[0]); }
        }
        Console.WriteLine(
            "{0}; {1}; {2}",
            string.Join(" ", LeftHanded.Triangles(JArray.Parse("[[0, 1, 2]]"))),
            string.Join(" ", LeftHanded.Point(1, 2, 3)),
            string.Join(" ", LeftHanded.Rotation(new float[] { 1, 2, 3, 4 })));
    }
}
